"""Settings of TorchSparse's kernels. They have no effect; PyTorch's own flags allow TF32."""

benchmark = False
allow_tf32 = allow_fp16 = True
hash_rsv_ratio = 2
