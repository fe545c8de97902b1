"""Linear mixed models and their variance components."""
