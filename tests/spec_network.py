"""The authors' network as their tensor names describe it, written the plain, slow way and sharing no code with ours."""

import torch
from torch.nn import functional

VIT = "image_backbone.model.lora_vit"
HEADS = (
    "no_at_fault_collisions",
    "drivable_area_compliance",
    "driving_direction_compliance",
    "time_to_collision_within_bound",
    "ego_progress",
    "comfort",
)


def random_weights(patches):
    shapes = {"scene_embeds": (1, 4, 16, 384), "init_feature.weight": (64, 256), f"{VIT}.pos_embed": (1, patches, 384)}
    shapes.update({f"{VIT}.cls_token": (1, 1, 384), f"{VIT}.reg_token": (1, 4, 384)})
    layers = {f"{VIT}.patch_embed.proj": (384, 3, 14, 14), f"{VIT}.norm": (384,), "image_backbone.neck": (256, 384)}
    layers.update({"hist_encoding": (256, 11), "pos_embed.0": (1024, 24), "pos_embed.2": (256, 1024)})
    layers.update({"future_predictor.out_norm": (256,), "future_predictor.realized_head": (384, 256)})
    for index, shape in {0: (1024, 256), 1: (1024,), 3: (1024, 1024), 4: (1024,), 6: (24, 1024)}.items():
        layers[f"traj_head.0.mlp.{index}"] = shape
    for head in HEADS:
        layers.update({f"scorer.pred_score.{head}.0": (1024, 256), f"scorer.pred_score.{head}.2": (1, 1024)})
    for block in (f"{VIT}.blocks.{k}" for k in range(12)):
        own = {"norm1": (384,), "norm2": (384,), "attn.qkv.qkv": (1152, 384), "attn.proj": (384, 384)}
        layers.update(
            {f"{block}.{name}": s for name, s in {**own, "mlp.fc1": (1536, 384), "mlp.fc2": (384, 1536)}.items()}
        )
        shapes.update({f"{block}.ls{k}.gamma": (384,) for k in (1, 2)})
        shapes.update(
            {
                f"{block}.attn.qkv.linear_{ab}_{qv}.weight": (32, 384)[:: 1 if ab == "a" else -1]
                for ab in "ab"
                for qv in "qv"
            }
        )
    for block in (
        f"{stack}.layers.{k}" for stack in ("trajectory_decoder", "future_predictor.predictor") for k in range(4)
    ):
        layers.update(
            {
                f"{block}.{name}": (256,)
                for name in ("self_attn_norm", "cross_attn_norm_q", "cross_attn_norm_kv", "mlp_norm")
            }
        )
        layers.update({f"{block}.mlp.fc1": (1024, 256), f"{block}.mlp.fc2": (256, 1024)})
        for attention in (f"{block}.self_attn.attn", f"{block}.cross_attn.attn"):
            layers[f"{attention}.out_proj"] = (256, 256)
            shapes.update({f"{attention}.in_proj_weight": (768, 256), f"{attention}.in_proj_bias": (768,)})
    for name, shape in layers.items():
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})
    weights = {name: 0.3 * torch.randn(shape) for name, shape in shapes.items()}
    for name, x in weights.items():  # Sized so that activations stay near 1, and candidates differ.
        if name.endswith("weight"):
            weights[name] = 1 + x if x.ndim == 1 else 10 * x if "init_feature" in name else 3 * x * x[0].numel() ** -0.5
    return weights


def forward(w, images, status):
    """One frame: normalised images (4, 3, height, width) and a status (11,) to candidates and logits (by HEADS)."""

    def linear(name, x):
        return x @ w[f"{name}.weight"].T + w.get(f"{name}.bias", 0)

    def norm(name, x, eps=1e-5):
        return functional.layer_norm(x, x.shape[-1:], w[f"{name}.weight"], w[f"{name}.bias"], eps)

    def attend(q, k, v):
        return (q @ k.T / q.shape[-1] ** 0.5).softmax(-1) @ v

    def encode(camera):
        patches = functional.conv2d(
            images[camera], w[f"{VIT}.patch_embed.proj.weight"], w[f"{VIT}.patch_embed.proj.bias"], 14
        )
        patches = patches.flatten(1).T + w[f"{VIT}.pos_embed"][0]
        x = torch.cat([w["scene_embeds"][0, camera], w[f"{VIT}.cls_token"][0], w[f"{VIT}.reg_token"][0], patches])
        for block in (f"{VIT}.blocks.{k}" for k in range(12)):
            y, qkv = norm(f"{block}.norm1", x, 1e-6), f"{block}.attn.qkv"
            q, k, v = linear(f"{qkv}.qkv", y).chunk(3, -1)
            q = q + linear(f"{qkv}.linear_b_q", linear(f"{qkv}.linear_a_q", y))
            v = v + linear(f"{qkv}.linear_b_v", linear(f"{qkv}.linear_a_v", y))
            heads = [attend(*parts) for parts in zip(q.chunk(6, -1), k.chunk(6, -1), v.chunk(6, -1))]
            x = x + w[f"{block}.ls1.gamma"] * linear(f"{block}.attn.proj", torch.cat(heads, -1))
            hidden = functional.gelu(linear(f"{block}.mlp.fc1", norm(f"{block}.norm2", x, 1e-6)))
            x = x + w[f"{block}.ls2.gamma"] * linear(f"{block}.mlp.fc2", hidden)
        return linear("image_backbone.neck", norm(f"{VIT}.norm", x, 1e-6)[:16])

    def attention(name, x, context):
        matrices, biases = w[f"{name}.attn.in_proj_weight"].chunk(3), w[f"{name}.attn.in_proj_bias"].chunk(3)
        return linear(
            f"{name}.attn.out_proj", attend(*(y @ m.T + b for y, m, b in zip((x, context, context), matrices, biases)))
        )

    def decode(stack, x):
        for block in (f"{stack}.layers.{k}" for k in range(4)):
            y = norm(f"{block}.self_attn_norm", x)
            x = x + attention(f"{block}.self_attn", y, y)
            x = x + attention(
                f"{block}.cross_attn", norm(f"{block}.cross_attn_norm_q", x), norm(f"{block}.cross_attn_norm_kv", scene)
            )
            x = x + linear(
                f"{block}.mlp.fc2", functional.gelu(linear(f"{block}.mlp.fc1", norm(f"{block}.mlp_norm", x)))
            )
        return x

    scene, ego = torch.cat([encode(camera) for camera in range(4)]), linear("hist_encoding", status)
    x = decode("trajectory_decoder", ego + w["init_feature.weight"])
    for index in (0, 3):
        x = norm(f"traj_head.0.mlp.{index + 1}", linear(f"traj_head.0.mlp.{index}", x)).relu()
    candidates = linear("traj_head.0.mlp.6", x)
    states = decode("future_predictor.predictor", linear("pos_embed.2", linear("pos_embed.0", candidates).relu()))
    x = norm("future_predictor.out_norm", states) + ego
    logits = [linear(f"scorer.pred_score.{head}.2", linear(f"scorer.pred_score.{head}.0", x).relu()) for head in HEADS]
    return candidates.view(64, 8, 3), torch.cat(logits, -1)
