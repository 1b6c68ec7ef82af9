"""Puts routerlab's router into a transformers model, generates, and compares a training step with the stock router's.

python examples/train_step.py [MODEL]
"""

import sys
from typing import Any

import torch
import transformers

import routerlab

QUESTION = "Why is the sky blue? Answer in one sentence."


def gradients(model: Any, ids: torch.Tensor) -> tuple[float, dict[str, torch.Tensor]]:
    """The loss on a text, and the gradient of each trained parameter."""
    model.zero_grad()
    loss = model(ids, labels=ids).loss
    loss.backward()
    return loss.item(), {name: one.grad for name, one in model.named_parameters() if one.grad is not None}


def main(name: str = "ibm-granite/granite-3.1-1b-a400m-instruct") -> None:
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    routers = routerlab.replace_routers(model)

    chat = [{"role": "user", "content": QUESTION}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
    ids = model.generate(**prompt, max_new_tokens=64, do_sample=False)
    print(
        f"With {len(routers)} routers replaced:",
        tokenizer.decode(ids[0, prompt.input_ids.shape[1] :], clean_up_tokenization_spaces=False),
    )

    for parameter_name, parameter in model.named_parameters():  # The experts' gradients would double the memory.
        parameter.requires_grad_(parameter.ndim < 3 and "embed" not in parameter_name)
    loss, ours = gradients(model.train(), ids)
    routerlab.restore_routers(model)
    stock_loss, stock = gradients(model, ids)
    gaps = {key: float((ours[key] - stock[key]).norm() / stock[key].norm()) for key in stock}
    of_routers = max(gap for key, gap in gaps.items() if key.startswith(tuple(routers)))
    print(f"The loss on those {ids.shape[1]} tokens is {loss:.6f}, and {stock_loss:.6f} with the stock routers.")
    print(
        f"Over its norm, a gradient differs by up to {of_routers:.1e} in a router, and {max(gaps.values()):.1e} in all."
    )

    routerlab.replace_routers(model)
    rate = 0.01 / sum(float(gradient.square().sum()) for gradient in ours.values())
    for key, gradient in ours.items():
        model.get_parameter(key).data -= rate * gradient
    print(f"After a step that our gradients say lowers it by 0.01, the loss is {gradients(model, ids)[0]:.6f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
