"""The `nn.Module` that joins the parts."""
