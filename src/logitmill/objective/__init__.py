"""The objective: its value, gradient and curvature as folds, and the penalty that goes with them."""
