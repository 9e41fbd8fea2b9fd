"""What a group of ranks shares out between them."""

# A data group shares out the batch, and a pipeline the layers. A tensor group shares each layer.
ROLES = ("unknown", "data", "pipeline", "tensor", "expert")
UNKNOWN, DATA, PIPELINE, TENSOR, EXPERT = range(len(ROLES))
