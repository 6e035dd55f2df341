qnn:
  min_sqnr_db: 10
  min_agreement: 0.75
