"""What the places that generate their own code share: views, lowering, the plan and the plain kernels."""
