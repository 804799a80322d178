"""What `w4s cube` leaves in its folder. Reading it needs neither torch nor MuJoCo."""

FORMAT, VERSION = "cube experiment", 1
INDEX, CLIP, WORLD_MODEL, HEAD = "results.json", "clip.webp", "world-model.safetensors", "head.safetensors"
