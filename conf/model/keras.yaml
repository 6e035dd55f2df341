kind: keras
