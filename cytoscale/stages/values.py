from cytoscale.data.values import transform_of

__all__ = ["transform_of"]
