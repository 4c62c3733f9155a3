//! RocksDB, through its C API. The crates that wrap it would build a copy of their own.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Result, ensure};

use super::{CACHE_BYTES, Engine, MEMTABLE_BYTES};
use crate::data;

type Handle = *mut c_void;
type Failure = *mut *mut c_char;

#[link(name = "rocksdb")]
unsafe extern "C" {
    fn rocksdb_options_create() -> Handle;
    fn rocksdb_get_options_from_string(base: Handle, text: *const c_char, new: Handle, _: Failure);
    fn rocksdb_open(options: Handle, folder: *const c_char, _: Failure) -> Handle;
    fn rocksdb_close(database: Handle);
    fn rocksdb_writeoptions_create() -> Handle;
    fn rocksdb_writeoptions_set_sync(options: Handle, sync: u8);
    fn rocksdb_readoptions_create() -> Handle;
    fn rocksdb_writebatch_create() -> Handle;
    fn rocksdb_writebatch_put(batch: Handle, key: *const u8, _: usize, value: *const u8, _: usize);
    fn rocksdb_writebatch_clear(batch: Handle);
    fn rocksdb_write(database: Handle, options: Handle, batch: Handle, _: Failure);
    fn rocksdb_get_pinned(
        _: Handle,
        options: Handle,
        key: *const u8,
        _: usize,
        _: Failure,
    ) -> Handle;
    fn rocksdb_pinnableslice_value(slice: Handle, length: *mut usize) -> *const u8;
    fn rocksdb_pinnableslice_destroy(slice: Handle);
    fn rocksdb_create_iterator(database: Handle, options: Handle) -> Handle;
    fn rocksdb_iter_seek_to_first(iterator: Handle);
    fn rocksdb_iter_valid(iterator: Handle) -> u8;
    fn rocksdb_iter_value(iterator: Handle, length: *mut usize) -> *const u8;
    fn rocksdb_iter_next(iterator: Handle);
    fn rocksdb_iter_destroy(iterator: Handle);
}

/// Every handle is valid while this lives. The small ones are never freed.
pub(super) struct RocksDb {
    database: Handle,
    synced: Handle,
    reading: Handle,
    batch: Handle,
}

fn checked<T>(call: impl FnOnce(Failure) -> T) -> Result<T> {
    let mut message = null_mut();
    let result = call(&mut message);
    // SAFETY: RocksDB leaves the message null, or sets it to a C string.
    ensure!(message.is_null(), "RocksDB: {:?}", unsafe { CStr::from_ptr(message) });
    Ok(result)
}

/// The bytes last until their owner moves on or is destroyed.
unsafe fn bytes<'a>(
    owner: Handle,
    get: unsafe extern "C" fn(Handle, *mut usize) -> *const u8,
) -> &'a [u8] {
    let mut length = 0;
    unsafe { std::slice::from_raw_parts(get(owner, &mut length), length) }
}

impl Engine for RocksDb {
    fn open(folder: &Path) -> Result<Self> {
        // One memtable fills while another is flushed.
        let settings = CString::new(format!(
            "create_if_missing=true;compression=kLZ4Compression;write_buffer_size={};\
             block_based_table_factory={{block_cache={CACHE_BYTES};filter_policy=bloomfilter:10}}",
            MEMTABLE_BYTES / 2
        ))?;
        let folder = CString::new(folder.as_os_str().as_bytes())?;
        unsafe {
            let (base, options) = (rocksdb_options_create(), rocksdb_options_create());
            checked(|it| rocksdb_get_options_from_string(base, settings.as_ptr(), options, it))?;
            let database = checked(|it| rocksdb_open(options, folder.as_ptr(), it))?;
            let (synced, reading) = (rocksdb_writeoptions_create(), rocksdb_readoptions_create());
            rocksdb_writeoptions_set_sync(synced, 1);
            Ok(Self { database, synced, reading, batch: rocksdb_writebatch_create() })
        }
    }

    fn write(&self, rows: impl Iterator<Item = u64>) -> Result<()> {
        let Self { database, synced, batch, .. } = *self;
        unsafe {
            rocksdb_writebatch_clear(batch);
            for (key, value) in rows.map(|row| (data::key(row), data::value(row))) {
                rocksdb_writebatch_put(batch, key.as_ptr(), key.len(), value.as_ptr(), value.len());
            }
            checked(|it| rocksdb_write(database, synced, batch, it))
        }
    }

    fn read(&self, row: u64) -> Result<()> {
        let (&Self { database, reading, .. }, key) = (self, data::key(row));
        unsafe {
            let found =
                checked(|it| rocksdb_get_pinned(database, reading, key.as_ptr(), key.len(), it))?;
            ensure!(!found.is_null(), "a row is missing");
            let outcome = data::check(row, bytes(found, rocksdb_pinnableslice_value));
            rocksdb_pinnableslice_destroy(found);
            outcome
        }
    }

    fn scan(&self, mut visit: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        unsafe {
            let (rows, mut outcome) =
                (rocksdb_create_iterator(self.database, self.reading), Ok(()));
            rocksdb_iter_seek_to_first(rows);
            while outcome.is_ok() && rocksdb_iter_valid(rows) != 0 {
                outcome = visit(bytes(rows, rocksdb_iter_value));
                rocksdb_iter_next(rows);
            }
            rocksdb_iter_destroy(rows);
            outcome
        }
    }
}

impl Drop for RocksDb {
    fn drop(&mut self) {
        unsafe { rocksdb_close(self.database) }
    }
}
