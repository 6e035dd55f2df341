# The quickest: weights are rounded to the nearest step, and ranges are not refined.
rounding: nearest
refine: false
