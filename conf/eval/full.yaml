# Every sample of eval.path or eval.dataset.
count: null
