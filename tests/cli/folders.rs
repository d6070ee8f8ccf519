//! Folders and compressed files as inputs and outputs.
