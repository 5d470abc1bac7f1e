"""Other published predictors, to set the network's figures beside.

Each has `predict(train, is_validation, wanted, rng)`, which learns from the examples `train`, makes
any choice on those of them marked as validation, and returns (wanted, outputs). Of several visits
they read the last, and they read no covariates.
"""
