"""The options of the method and of training, each declared once. Nothing here imports torch."""

from sgai.options.method import GeometryOptions, Method

__all__ = ["GeometryOptions", "Method"]
