"""The classes of other libraries that run a training loop, and the settings of theirs that are stored."""

_LIGHTNING = (
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "log_every_n_steps",
    "strategy",
    "num_devices",
)
_FABRIC = ("_precision.precision", "strategy")
_TRAINING_ARGUMENTS = (
    "bf16", "fp16", "tf32", "optim", "torch_compile", "torch_compile_mode", "torch_compile_backend",
    "gradient_checkpointing", "gradient_accumulation_steps", "logging_nan_inf_filter", "logging_steps",
    "dataloader_num_workers", "dataloader_pin_memory", "dataloader_persistent_workers", "dataloader_drop_last",
    "per_device_train_batch_size", "resume_from_checkpoint", "accelerator_config.non_blocking", "deepspeed", "fsdp",
)  # fmt: skip
_ACCELERATOR = (
    "mixed_precision", "gradient_accumulation_steps", "distributed_type", "non_blocking", "state.dynamo_plugin.backend",
)  # fmt: skip
# By module: the class, its kind, and its settings. Each is stored under the last part of its name.
CLASSES = {
    "lightning.pytorch.trainer.trainer": ("Trainer", "lightning", _LIGHTNING),
    "pytorch_lightning.trainer.trainer": ("Trainer", "lightning", _LIGHTNING),
    "lightning.fabric.fabric": ("Fabric", "fabric", _FABRIC),
    "transformers.training_args": ("TrainingArguments", "training-arguments", _TRAINING_ARGUMENTS),
    "transformers.trainer": ("Trainer", "trainer", tuple(f"args.{each}" for each in _TRAINING_ARGUMENTS)),
    "accelerate.accelerator": ("Accelerator", "accelerator", _ACCELERATOR),
}
