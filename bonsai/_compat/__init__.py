"""Estimators with the interface of scikit-learn's histogram boosters."""
