"""Where a Python tier runs, given what it declares and what the machine and torch offer."""

from typing import NamedTuple

from ..errors import Unavailable


class Placement(NamedTuple):
    device: str  # "cuda" or "cpu"
    warning: str | None = None


def place(wanted: str | None, *, has_gpu: bool, torch_cuda: str | None, worker_cuda: int) -> Placement:
    """`torch_cuda` is torch.version.cuda, and `worker_cuda` a number such as 13000. Raises Unavailable."""
    if wanted == "cpu":
        return Placement("cpu")
    if not has_gpu:
        if wanted == "cuda":
            raise Unavailable("it needs a GPU, and none is in use")
        return Placement("cpu")
    major = worker_cuda // 1000
    built = f"routerlab was built with CUDA {major}.{worker_cuda % 1000 // 10}"
    if torch_cuda is None:
        problem = f"this torch was built without CUDA, and {built}: install a torch for CUDA {major} to use the GPU"
        if wanted == "cuda":
            raise Unavailable(problem)
        return Placement("cpu", f"Python tiers get CPU tensors, because {problem}")
    torch_major = int(torch_cuda.split(".")[0])
    if torch_major != major:
        raise Unavailable(
            f"this torch was built with CUDA {torch_cuda}, but {built}, and one process cannot use the cuBLAS and "
            f"CUPTI of both: rebuild routerlab with a CUDA {torch_major} toolkit (set CUDACXX to its nvcc), "
            f"or install a torch for CUDA {major}"
        )
    return Placement("cuda")
