"""The memory layout that cuDNN's convolutions work in."""

from syncscope.fixes.recipe import Example, Recipe

CHANNELS_LAST = Recipe(
    kind="channels-last",
    sentence=(
        "Convert the model once, with `model.to(memory_format=torch.channels_last)`, and each batch of images with "
        "`.contiguous(memory_format=torch.channels_last)`. Replace any .view() of a feature map with .reshape()."
    ),
    gives_up="Other kernels run, so the last bits may differ.",
    example=Example(
        setup='model = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3), torch.nn.BatchNorm2d(8)).to("cuda")',
        once="model.to(memory_format=torch.channels_last)",
        before="y = model(x.view(4, 4, 64, 64))",
        after="y = model(x.view(4, 4, 64, 64).contiguous(memory_format=torch.channels_last))",
        result="y",
    ),
)
