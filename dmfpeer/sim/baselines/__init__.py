"""The rivals: published ways to predict RTTs, each written for all hosts at once."""
