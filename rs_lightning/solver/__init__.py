"""`estimate_prior`: the maximum-likelihood class mix, and its derivative."""
