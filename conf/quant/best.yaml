# The most accurate file that is fully 8-bit: the search gets eight times the work.
budget: 8
