//! What an application may ask about its own runs.

operations! {}
