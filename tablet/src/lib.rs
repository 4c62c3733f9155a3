//! One sorted map from row, column and timestamp to bytes.
