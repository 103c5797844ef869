"""The journal: folds the log into the view."""
