"""The exception raised for an invalid recipe."""


class RecipeError(ValueError):
    """A recipe is invalid. The message names the key, the cause and the correction."""
