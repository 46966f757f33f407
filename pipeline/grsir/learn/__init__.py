"""From a database to a trained model."""
