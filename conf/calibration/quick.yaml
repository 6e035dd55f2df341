# Few samples, for trying things out.
count: 32
