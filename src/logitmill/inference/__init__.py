"""How far a fit can be trusted: standard errors, likelihoods, Firth's correction and proofs of separation."""
