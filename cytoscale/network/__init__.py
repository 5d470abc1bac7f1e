"""The network that predicts an outcome from a sample's cells, and its interpretation.

Everything here takes and returns arrays. Only `training` needs TensorFlow, so it is imported
where it is called and nowhere else.
"""
