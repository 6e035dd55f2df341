# At most 50 samples.
count: 50
