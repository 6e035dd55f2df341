# The quickest: nothing is searched, and weights are rounded to the nearest step.
search: false
rounding: nearest
