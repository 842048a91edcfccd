"""Programs beside the setting that a rule advises for them. Each gives its step before and after."""

import torch
from torch import nn
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

PROGRAMS = {}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def program(*rules):
    def register(function):
        function.rules = rules
        PROGRAMS[function.__name__] = function
        return function

    return register


def training(model, x, dtype=None, optimizer=None):
    model, x = model.to(DEVICE), x.to(DEVICE)
    optimizer = (optimizer or (lambda weights: torch.optim.AdamW(weights, 1e-5, fused=True)))(model.parameters())

    def step():
        with torch.autocast(DEVICE, dtype, dtype is not None):
            loss = model(x).float().square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def inference(model, x):
    model, x = model.to(DEVICE, x.dtype).eval(), x.to(DEVICE)
    return torch.no_grad()(lambda: model(x))


def vision(name):
    import timm

    return timm.create_model(name)


def encoder(width, layers):
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
    return nn.TransformerEncoder(layer, layers, enable_nested_tensor=False)


def mlp(width, layers):
    return nn.Sequential(*[each for _ in range(layers) for each in (nn.Linear(width, width), nn.Tanh())])


def with_tf32(step):
    def at(precision):
        return lambda: (torch.set_float32_matmul_precision(precision), step())

    return at("highest"), at("high")


@program("fp32-products")
def tf32_mlp():
    return with_tf32(training(mlp(2048, 6), torch.randn(8192, 2048)))


@program("fp32-products")
def tf32_vit():
    return with_tf32(training(vision("vit_small_patch16_224"), torch.randn(96, 3, 224, 224)))


@program("fp32-products")
def tf32_inference():
    return with_tf32(inference(encoder(768, 6), torch.randn(32, 256, 768)))


def with_channels_last(run, name, x, *options):
    last = torch.channels_last
    return run(vision(name), x, *options), run(vision(name).to(memory_format=last), x.to(memory_format=last), *options)


@program("layout-conversions")
def layout_resnet18_bf16():
    return with_channels_last(training, "resnet18", torch.randn(384, 3, 224, 224), torch.bfloat16)


@program("layout-conversions")
def layout_resnet34_fp32():
    return with_channels_last(training, "resnet34", torch.randn(128, 3, 224, 224))


@program("layout-conversions")
def layout_vgg_fp16():
    return with_channels_last(training, "vgg11_bn", torch.randn(128, 3, 224, 224), torch.float16)


@program("layout-conversions")
def layout_inference():
    return with_channels_last(inference, "resnet50", torch.randn(192, 3, 224, 224).half())


class Attention(nn.Module):
    def __init__(self, is_fused):
        super().__init__()
        self.qkv, self.out, self.is_fused = nn.Linear(512, 1536), nn.Linear(512, 512), is_fused

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(2, (3, 8, 64)).permute(2, 0, 3, 1, 4)
        y = scaled_dot_product_attention(q, k, v) if self.is_fused else (q @ k.mT / 8).softmax(-1) @ v
        return x + self.out(y.transpose(1, 2).flatten(2))


def with_fused_attention(x, dtype):
    return [training(nn.Sequential(*[Attention(is_fused) for _ in range(4)]), x, dtype) for is_fused in (False, True)]


@program("unfused-attention")
def attention_long():
    return with_fused_attention(torch.randn(16, 1024, 512), torch.bfloat16)


@program("unfused-attention")
def attention_short():
    return with_fused_attention(torch.randn(256, 128, 512), torch.bfloat16)


@program("unfused-attention")
def attention_fp32():
    return with_fused_attention(torch.randn(16, 768, 512), None)


def with_graph(run, build, *arguments):
    """benchmarks/graphs/accuracy.py scores these, since the rule advises another method first."""
    return run(build(), *arguments), run(torch.compile(build(), mode="reduce-overhead"), *arguments)


@program()
def graph_mlp():
    return with_graph(training, lambda: mlp(256, 6), torch.randn(512, 256))


@program()
def graph_encoder():
    return with_graph(training, lambda: encoder(256, 3), torch.randn(8, 128, 256), torch.bfloat16)


@program()
def graph_resnet():
    return with_graph(training, lambda: vision("resnet10t"), torch.randn(32, 3, 64, 64), torch.bfloat16)


@program()
def graph_inference():
    return with_graph(inference, lambda: vision("resnet18"), torch.randn(4, 3, 224, 224).half())


def with_fused_optimizer(build, x, **options):
    return [
        training(build(), x, torch.bfloat16, lambda weights, each=each: torch.optim.AdamW(weights, 1e-5, **each))
        for each in (options, {"fused": True})
    ]


@program("unfused-optimizer")
def optimizer_looped():
    return with_fused_optimizer(lambda: encoder(256, 6), torch.randn(8, 128, 256), foreach=False)


@program("unfused-optimizer")
def optimizer_foreach():
    return with_fused_optimizer(lambda: mlp(256, 12), torch.randn(512, 256))


@program("unfused-optimizer")
def optimizer_large():
    return with_fused_optimizer(lambda: mlp(4096, 12), torch.randn(1024, 4096))


@program("looped-average")
def weight_average():
    model = encoder(256, 6)
    step = training(model, torch.randn(8, 128, 256), torch.bfloat16)
    weights = [each.detach() for each in model.parameters()]
    averages = [each.clone() for each in weights]

    def looped():
        step()
        for average, weight in zip(averages, weights, strict=True):
            average.mul_(0.99).add_(weight, alpha=0.01)

    return looped, lambda: (step(), torch._foreach_lerp_(averages, weights, 0.01))


def with_autocast(build, x):
    torch.set_float32_matmul_precision("high")
    return [training(build(), x, dtype) for dtype in (None, torch.bfloat16)]


@program("full-precision")
def autocast_mlp():
    return with_autocast(lambda: mlp(2048, 6), torch.randn(16384, 2048))


@program("full-precision")
def autocast_encoder():
    return with_autocast(lambda: encoder(768, 4), torch.randn(64, 256, 768))


@program("full-precision")
def autocast_convnet():
    def block():
        return nn.Conv2d(128, 128, 3, padding=1), nn.BatchNorm2d(128), nn.ReLU()

    def build():
        return nn.Sequential(*[each for _ in range(6) for each in block()]).to(memory_format=torch.channels_last)

    return with_autocast(build, torch.randn(96, 128, 56, 56).to(memory_format=torch.channels_last))


class Checkpointed(nn.Sequential):
    is_reentrant = False

    def forward(self, x):
        x = x.detach().requires_grad_()
        for layer in self:
            x = checkpoint(layer, x, use_reentrant=self.is_reentrant)
        return x


def without_checkpoints(width, x, is_reentrant):
    model = Checkpointed(*encoder(width, 4).layers)
    model.is_reentrant = is_reentrant
    return [training(each, x, torch.bfloat16) for each in (model, nn.Sequential(*model))]


@program("gradient-checkpointing")
def checkpoints_large():
    return without_checkpoints(768, torch.randn(128, 256, 768), is_reentrant=False)


@program("gradient-checkpointing")
def checkpoints_small():
    return without_checkpoints(256, torch.randn(8, 128, 256), is_reentrant=False)


@program("gradient-checkpointing")
def checkpoints_reentrant():
    return without_checkpoints(256, torch.randn(8, 128, 256), is_reentrant=True)


@program("anomaly-detection")
def anomaly_encoder():
    step = training(encoder(256, 2), torch.randn(8, 128, 256), torch.bfloat16)

    def checked():
        with torch.autograd.set_detect_anomaly(True):
            step()

    return checked, step


@program("deterministic-fill")
def deterministic_fill():
    step = training(encoder(256, 3), torch.randn(8, 128, 256), torch.bfloat16)

    def run(fills):
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.utils.deterministic.fill_uninitialized_memory = fills
        step()
        torch.use_deterministic_algorithms(False)

    return lambda: run(True), lambda: run(False)


@program("zeroed-gradients")
def zeroed_gradients():
    model, x = mlp(256, 24).to(DEVICE), torch.randn(512, 256, device=DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)

    def run(set_to_none):
        optimizer.zero_grad(set_to_none=set_to_none)
        model(x).square().mean().backward()
        optimizer.step()

    return lambda: run(False), lambda: run(True)


@program("needless-autograd")
def inference_with_autograd():
    model, x = mlp(256, 24).to(DEVICE).eval(), torch.randn(64, 256, device=DEVICE)
    return lambda: model(x), torch.no_grad()(lambda: model(x))
