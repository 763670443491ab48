//! The largest inputs that are accepted. `docs/connections.md` lists them for users.

const MIB: u64 = 1 << 20;

/// One block as it is encoded for us, `content` and `vars` included.
pub const BLOCK_BYTES: u64 = 128 * MIB;
/// A local file that is read whole: a script, template, key or hint.
pub const READ_BYTES: u64 = 64 * MIB;
/// What the templates of one block render to, together.
pub const RENDERED_BYTES: u64 = 256 * MIB;
/// What one helper in a template hands to another.
pub const NESTED_VALUE_BYTES: u64 = 4 * MIB;
/// The longest `inline` that gets more checks than `sh -e`.
pub const CHECKED_INLINE_BYTES: u64 = 4 * MIB;
/// One environment variable with its name, as Linux limits it.
pub const VARIABLE_BYTES: u64 = 128 * 1024 - 2;
/// Levels of lists and objects in a value, and of blocks in a template.
pub const NESTING: usize = 50;
/// Files and folders under one `source`, of an upload or a download.
pub const SOURCE_ENTRIES: usize = 200_000;
/// Text to mask in output, in all.
pub const SECRET_BYTES: u64 = 16 * MIB;
/// One value that a step returns.
pub const VALUE_BYTES: u64 = MIB;
/// One reply from a Chef Server or a WinRM listener.
pub const REPLY_BYTES: u64 = 64 * MIB;
/// The names under the folders that one step purges.
pub const LISTING_BYTES: u64 = 64 * MIB;
