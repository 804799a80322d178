"""LeWM as its description has it: the released tensor names, and a plain forward pass that shares no code with ours."""

import torch
from torch.nn import functional as fn

SIDE, PATCH, WIDTH, HEADS, HEAD_WIDTH, HIDDEN, BLOCKS = 28, 14, 192, 4, 8, 48, 6
CONFIG = {
    "_target_": "os.system",
    "encoder": {"size": "tiny", "patch_size": PATCH, "image_size": SIDE},
    "predictor": {
        "num_frames": 3,
        "input_dim": WIDTH,
        "hidden_dim": WIDTH,
        "depth": BLOCKS,
        "heads": HEADS,
        "mlp_dim": HIDDEN,
        "dim_head": HEAD_WIDTH,
    },
    "action_encoder": {"input_dim": 25, "emb_dim": WIDTH},
    "projector": {"hidden_dim": 40},
}


def random_weights():
    torch.manual_seed(0)
    w, inner = {}, HEADS * HEAD_WIDTH

    def layer(name, *shape):
        w[f"{name}.weight"] = (
            torch.randn(shape) / torch.Size(shape[1:]).numel() ** 0.5 if shape[1:] else 1 + torch.randn(shape) / 5
        )
        w[f"{name}.bias"] = torch.randn(shape[0]) / 10

    w["encoder.embeddings.cls_token"] = torch.randn(1, 1, WIDTH)
    w["encoder.embeddings.position_embeddings"] = torch.randn(1, 1 + (SIDE // PATCH) ** 2, WIDTH)
    layer("encoder.embeddings.patch_embeddings.projection", WIDTH, 3, PATCH, PATCH)
    for at in (f"encoder.encoder.layer.{k}." for k in range(12)):
        for name in ("attention.query", "attention.key", "attention.value", "output.dense"):
            layer(f"{at}attention.{name}", WIDTH, WIDTH)
        layer(f"{at}intermediate.dense", 4 * WIDTH, WIDTH)
        layer(f"{at}output.dense", WIDTH, 4 * WIDTH)
        layer(f"{at}layernorm_before", WIDTH)
        layer(f"{at}layernorm_after", WIDTH)
    layer("encoder.layernorm", WIDTH)
    for at in ("projector.net.", "pred_proj.net."):
        layer(f"{at}0", 40, WIDTH)
        layer(f"{at}1", 40)
        layer(f"{at}3", WIDTH, 40)
        w[f"{at}1.running_mean"], w[f"{at}1.running_var"] = torch.randn(40), 0.5 + torch.rand(40)
        w[f"{at}1.num_batches_tracked"] = torch.tensor(7)
    layer("action_encoder.patch_embed", 10, 25, 1)
    layer("action_encoder.embed.0", 4 * WIDTH, 10)
    layer("action_encoder.embed.2", WIDTH, 4 * WIDTH)
    w["predictor.pos_embedding"] = torch.randn(1, 3, WIDTH)
    layer("predictor.transformer.norm", WIDTH)
    for at in (f"predictor.transformer.layers.{k}." for k in range(BLOCKS)):
        layer(f"{at}attn.norm", WIDTH)
        w[f"{at}attn.to_qkv.weight"] = torch.randn(3 * inner, WIDTH) / WIDTH**0.5
        layer(f"{at}attn.to_out.0", WIDTH, inner)
        layer(f"{at}mlp.net.0", WIDTH)
        layer(f"{at}mlp.net.1", HIDDEN, WIDTH)
        layer(f"{at}mlp.net.4", WIDTH, HIDDEN)
        layer(f"{at}adaLN_modulation.1", 6 * WIDTH, WIDTH)
    return w


def linear(w, name, x):
    return x @ w[f"{name}.weight"].flatten(1).T + w.get(f"{name}.bias", 0)


def norm(w, name, x, eps=1e-5):
    return fn.layer_norm(x, x.shape[-1:], w.get(f"{name}.weight"), w.get(f"{name}.bias"), eps)


def attend(q, k, v, heads, causal):
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    scores = scores + torch.full(scores.shape[-2:], -1e30).triu(1) * causal
    return (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)


def project(w, at, x):
    x = (linear(w, f"{at}.net.0", x) - w[f"{at}.net.1.running_mean"]) / (w[f"{at}.net.1.running_var"] + 1e-5).sqrt()
    return linear(w, f"{at}.net.3", fn.gelu(x * w[f"{at}.net.1.weight"] + w[f"{at}.net.1.bias"]))


def encode(w, pictures):
    x = (pictures / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    x = linear(
        w, "encoder.embeddings.patch_embeddings.projection", fn.unfold(x.permute(0, 3, 1, 2), PATCH, stride=PATCH).mT
    )
    x = (
        torch.cat([w["encoder.embeddings.cls_token"].expand(len(x), 1, -1), x], 1)
        + w["encoder.embeddings.position_embeddings"]
    )
    for at in (f"encoder.encoder.layer.{k}." for k in range(12)):
        y = norm(w, f"{at}layernorm_before", x, 1e-12)
        parts = (linear(w, f"{at}attention.attention.{name}", y) for name in ("query", "key", "value"))
        x = x + linear(w, f"{at}attention.output.dense", attend(*parts, 3, False))
        y = fn.gelu(linear(w, f"{at}intermediate.dense", norm(w, f"{at}layernorm_after", x, 1e-12)))
        x = x + linear(w, f"{at}output.dense", y)
    return project(w, "projector", norm(w, "encoder.layernorm", x, 1e-12)[:, 0])


def predict(w, latents, blocks):
    c = linear(w, "action_encoder.embed.0", linear(w, "action_encoder.patch_embed", blocks))
    c, x = (
        linear(w, "action_encoder.embed.2", fn.silu(c)),
        latents + w["predictor.pos_embedding"][:, : latents.shape[1]],
    )
    for at in (f"predictor.transformer.layers.{k}." for k in range(BLOCKS)):
        shift, scale, gate, shift2, scale2, gate2 = linear(w, f"{at}adaLN_modulation.1", fn.silu(c)).chunk(6, -1)
        y = norm(w, f"{at}attn.norm", norm(w, "", x, 1e-6) * (1 + scale) + shift)
        x = x + gate * linear(
            w, f"{at}attn.to_out.0", attend(*linear(w, f"{at}attn.to_qkv", y).chunk(3, -1), HEADS, True)
        )
        y = norm(w, f"{at}mlp.net.0", norm(w, "", x, 1e-6) * (1 + scale2) + shift2)
        x = x + gate2 * linear(w, f"{at}mlp.net.4", fn.gelu(linear(w, f"{at}mlp.net.1", y)))
    return project(w, "pred_proj", norm(w, "predictor.transformer.norm", x))


def roll_out(w, start, plans):
    path = start[:, None]
    for step in range(plans.shape[1]):
        path = torch.cat([path, predict(w, path[:, -3:], plans[:, : step + 1][:, -3:])[:, -1:]], 1)
    return path[:, 1:]
