"""`gad eval`: the user's own labelled requests, under masking and under alignment."""
