# The photos that scikit-image ships, for a trial without data.
sample_data: true
