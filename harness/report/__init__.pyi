from .page import Section as Section
