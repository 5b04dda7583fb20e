"""What a fit can watch without building a model: scikit-learn's scores, from raw scores."""
