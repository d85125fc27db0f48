"""The places whose kernels run on a device with its own memory: `xpu` and `gpu`."""
