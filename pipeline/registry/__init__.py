"""The model folder, and MLflow."""
