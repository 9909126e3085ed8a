"""The back end of torch.compile. These modules need PyTorch, and the rest of Tenter does not.

backend     the entry point: AOTAutograd, with `attention` and `operators` deciding what stays whole
lowering    cuts an ATen graph into parts for Tenter, and what PyTorch runs between them
describe    writes a part as the text that tenter/aten.h reads, with `sizes` for its symbols
part        runs a part, with `weights` for the parameters that are folded or bound into it
export      writes a torch.export program in the same way, for an ahead-of-time export
"""
