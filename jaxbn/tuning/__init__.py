"""Tables tuned for classification (Wijayatunga)."""
