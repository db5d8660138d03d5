"""The ways of speeding up a step."""

from dataclasses import dataclass, replace

# In the order in which they are checked. Each may rest on those before it, and goes before them
# after an error that no check has explained.
PATH_NAMES = {
    "cudnn_search": "cuDNN's search",
    "pass_pixels": "merged mini-batches",
    "fused_deltas": "compiled deltas",
    "fused_norm": "compiled batch norm",
    "cuda_graphs": "CUDA graphs",
}


@dataclass(frozen=True)
class FastPaths:
    """Which of them are in use. The defaults are the plain step."""

    pass_pixels: int = 0  # mini-batches share a pass while their images have no more pixels
    fused_norm: bool = False
    fused_deltas: bool = False
    cuda_graphs: bool = False
    cudnn_search: bool = False  # cuDNN times its algorithms for each new shape of convolution

    @property
    def in_use(self) -> list[str]:
        return [path for path in PATH_NAMES if getattr(self, path)]

    @property
    def to_check(self) -> list[str]:
        """Those that run code of ours. The search only picks among cuDNN's own."""
        return self.without("cudnn_search").in_use

    def without(self, *paths: str) -> "FastPaths":
        return replace(self, **{path: getattr(PLAIN, path) for path in paths})

    def before(self, path: str) -> "FastPaths":
        """Only those that are checked before `path`."""
        return self.without(*self.in_use[self.in_use.index(path) :])

    def through(self, path: str) -> "FastPaths":
        """`path`, and those that are checked before it."""
        return self.without(*self.in_use[self.in_use.index(path) + 1 :])

    def mini_batches_per_pass(self, subdivisions: int, pixels: int) -> int:
        """For mini-batches of so many pixels. It divides `subdivisions`, so passes are alike."""
        most = min(subdivisions, self.pass_pixels // pixels)
        return max((n for n in range(1, most + 1) if not subdivisions % n), default=1)


PLAIN = FastPaths()
