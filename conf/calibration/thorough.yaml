# Many samples, for a model that you deploy.
count: 1000
