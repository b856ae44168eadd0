"""What `ti.GUI` and `ti.ui` share: frames that are drawn only when somebody looks, the screen, and widgets."""
