"""Programs that lose overlap, each beside its fixes. The first variant is the one to diagnose.

The host's work is real (NumPy, JSON, Python), so its length varies as a user's would.
"""

import collections
import json
import time

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

PROGRAMS = {}


def program(traced_steps=5, stacks=True, **partial_fixes):
    """`partial_fixes` gives, for each variant that removes one sync only, the operator of that sync."""

    def register(function):
        function.traced_steps = traced_steps
        function.stacks = stacks
        function.pairs = [[name, {"op": op, "category": "host-sync"}] for name, op in partial_fixes.items()]
        function.pairs.append(["after", None])
        PROGRAMS[function.__name__] = function
        return function

    return register


def augmenter(count):
    """Flips and normalizes `count` images on the host."""
    images = np.random.default_rng(0).random((count, 3, 128, 128), dtype=np.float32)
    result = np.empty_like(images)

    def augment():
        np.subtract(images[..., ::-1], 0.45, out=result)
        np.divide(result, 0.22, out=result)

    return augment


def parser(count):
    """Parses `count` JSON records on the host."""
    text = json.dumps([{"id": i, "text": f"sample {i}", "scores": [i / 7] * 6} for i in range(100)])

    def parse():
        for _ in range(count // 100):
            json.loads(text)

    return parse


def feed_forward(width, depth):
    return nn.Sequential(*(layer for _ in range(depth) for layer in (nn.Linear(width, width), nn.GELU()))).cuda()


def convolutions(channels, depth):
    layers = [nn.Conv2d(3, channels, 3, stride=2, padding=1)]
    for _ in range(depth):
        layers += [nn.Conv2d(channels, channels, 3, padding=1, bias=False), nn.BatchNorm2d(channels), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 100)).cuda()


@program(check_fixed="aten::is_nonzero", offsets_fixed="aten::to", log_fixed="aten::item")
def three_syncs():
    """A ranking model with a NaN check, offsets built on the host and a logged score, each fixed alone."""
    encoder, mixer, head = feed_forward(2048, 4), feed_forward(2048, 3), feed_forward(2048, 2)
    x, values = torch.randn(4096, 2048, device="cuda"), [0.1] * 8
    cached, parse, decode = torch.tensor(values, device="cuda"), parser(2000), parser(800)

    @torch.no_grad()
    def step(check=True, offsets=True, log=True):
        parse()
        hidden = encoder(x)
        broken = hidden.isnan().any()
        if check and broken:
            raise FloatingPointError
        decode()
        hidden = mixer(hidden)
        shift = torch.tensor(values, device="cuda") if offsets else cached
        decode()
        score = head(hidden + shift.sum()).mean()
        return score.item() if log else score

    return {
        "before": step,
        "check_fixed": lambda: step(check=False),
        "offsets_fixed": lambda: step(offsets=False),
        "log_fixed": lambda: step(log=False),
        "after": lambda: step(False, False, False),
    }


@program()
def two_towers():
    """Two towers on two streams, joined by Stream.synchronize(), against a join on the GPU."""
    towers, head = [feed_forward(1024, 6), feed_forward(1024, 4)], feed_forward(1024, 4)
    streams, parse = [torch.cuda.Stream(), torch.cuda.Stream()], parser(1500)
    x = torch.randn(8192, 1024, device="cuda")

    @torch.no_grad()
    def step(join):
        parse()
        outputs = []
        for tower, stream in zip(towers, streams, strict=True):
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                outputs.append(tower(x))
        for stream in streams:
            join(stream)
        return head(outputs[0] * outputs[1])

    return {
        "before": lambda: step(torch.cuda.Stream.synchronize),
        "after": lambda: step(torch.cuda.current_stream().wait_stream),
    }


@program(traced_steps=4, accuracy_fixed="aten::item")
def conv_training():
    """A convolutional training loop with blocking uploads of pinned batches and an accuracy .item()."""
    model, augment = convolutions(96, 6), augmenter(96)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    images, labels = torch.randn(96, 3, 128, 128).pin_memory(), torch.randint(100, (96,)).pin_memory()
    total = torch.zeros((), dtype=torch.long, device="cuda")

    def step(non_blocking, read_accuracy):
        augment()
        x = images.to("cuda", non_blocking=non_blocking)
        y = labels.to("cuda", non_blocking=non_blocking)
        logits = model(x)
        optimizer.zero_grad()
        F.cross_entropy(logits, y).backward()
        optimizer.step()
        correct = (logits.argmax(1) == y).sum()
        return correct.item() if read_accuracy else total.add_(correct)

    return {
        "before": lambda: step(False, True),
        "accuracy_fixed": lambda: step(False, False),
        "after": lambda: step(True, False),
    }


class DecoderLayer(nn.Module):
    def __init__(self, width, batch, context):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.register_buffer("cache", torch.randn(2, batch, width // 128, context, 128))

    def forward(self, x):
        query = self.query(self.norm(x)).view(len(x), -1, 1, 128)
        x = x + self.out(F.scaled_dot_product_attention(query, self.cache[0], self.cache[1]).flatten(1))
        return x + self.mlp(x)


def decoder(batch, context):
    """The function that decodes one token, and tells on the GPU whether every sequence has ended."""
    with torch.device("cuda"):
        layers = (DecoderLayer(4096, batch, context) for _ in range(6))
        model = nn.Sequential(nn.Embedding(32000, 4096), *layers, nn.Linear(4096, 32000)).bfloat16()
        tokens = torch.randint(3, 32000, (batch,))

    @torch.no_grad()
    def decode():
        tokens.copy_(model(tokens).argmax(-1))
        return (tokens == 2).all()

    return decode


@program(traced_steps=4)
def decode_eager():
    """Token-by-token decoding that asks after each token whether all sequences have ended."""
    decode = decoder(32, 1024)
    return {"before": lambda: bool(decode()), "after": decode}


@program()
def decode_graph():
    """The same check after each replay of a CUDA graph, with requests parsed between tokens."""
    decode, graph, parse = decoder(16, 512), torch.cuda.CUDAGraph(), parser(400)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda.synchronize()
        decode()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        ended = decode()

    def step(check):
        parse()
        graph.replay()
        return bool(ended) if check else ended

    return {"before": lambda: step(True), "after": lambda: step(False)}


@program(traced_steps=4)
def mask_in_model():
    """A boolean mask pools the valid tokens between a heavy encoder and a head of many small layers."""
    encoder, head = feed_forward(1024, 4), feed_forward(1024, 30)
    x = torch.randn(8192, 1024, device="cuda")
    valid = torch.rand(8192, device="cuda") < 0.9

    def select(hidden):
        return hidden[valid].mean(0, keepdim=True)

    def weigh(hidden):
        return (hidden * valid[:, None]).sum(0, keepdim=True) / valid.sum()

    @torch.no_grad()
    def step(pool):
        return head(pool(encoder(x)))

    return {"before": lambda: step(select), "after": lambda: step(weigh)}


@program()
def pageable_upload():
    """A batch of 77 MB is uploaded from pageable memory, against pinned memory and non_blocking."""
    model, pageable = convolutions(64, 4).eval(), torch.randn(128, 3, 224, 224)
    pinned = pageable.pin_memory()

    @torch.no_grad()
    def step(batch, non_blocking):
        return model(batch.to("cuda", non_blocking=non_blocking))

    return {"before": lambda: step(pageable, False), "after": lambda: step(pinned, True)}


@program()
def evaluation_cpu():
    """Evaluation that moves each batch's predictions to the host, against keeping them until the end."""
    model, augment = convolutions(128, 8).eval(), augmenter(48)
    images, predictions = torch.randn(128, 3, 128, 128, device="cuda"), collections.deque(maxlen=64)

    @torch.no_grad()
    def step(to_host):
        augment()
        scores = model(images).softmax(1)
        predictions.append(scores.cpu() if to_host else scores)

    return {"before": lambda: step(True), "after": lambda: step(False)}


@program(traced_steps=4)
def gradient_hook():
    """A hook reads the norm of each weight's gradient, so the sync is on the autograd thread."""
    x, parse, norms = torch.randn(2048, 2048, device="cuda"), parser(1200), collections.deque(maxlen=64)

    def trainer(keep):
        model = feed_forward(2048, 6)
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
        for layer in model[::2]:
            layer.weight.register_hook(lambda gradient: norms.append(keep(gradient.norm())))

        def step():
            parse()
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        return step

    return {"before": trainer(lambda norm: norm.item()), "after": trainer(lambda norm: norm)}


@program()
def event_polling():
    """A server polls an event until each batch is done before it parses the next, against not waiting."""
    model, x, parse = feed_forward(4096, 4), torch.randn(1536, 4096, device="cuda"), parser(1500)

    @torch.no_grad()
    def step(poll):
        parse()
        model(x)
        done = torch.cuda.current_stream().record_event()
        while poll and not done.query():
            time.sleep(0.0001)

    return {"before": lambda: step(True), "after": lambda: step(False)}


@program(traced_steps=3, stacks=False)
def timer_sync():
    """Transformer training that calls torch.cuda.synchronize() for a step timer, with little else on the host."""
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).cuda(), torch.randn(16, 256, 1024, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)

    def step(timed):
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()
        if timed:
            torch.cuda.synchronize()

    return {"before": lambda: step(True), "after": lambda: step(False)}
