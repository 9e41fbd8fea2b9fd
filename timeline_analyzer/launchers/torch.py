TORCH_LAUNCHERS = ("torchrun", "accelerate", "deepspeed")
