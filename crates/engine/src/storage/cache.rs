//! The cache's layout, the same on disk and in IndexedDB. `docs/loading.md` describes it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashSet};
use std::hash::Hasher;
use std::rc::Rc;

use futures_util::lock::Mutex;
use twox_hash::XxHash64;

use super::address::Address;
use super::listing::folders;
use super::records::Entry;
use crate::Store;

/// The folder of this version of the layout.
pub(super) const ROOT: &str = "v1/";
/// The entry that holds a model's name.
pub(super) const NAME: &str = "name";
/// The folder, within a model's, for the entries of its next revision that would replace those of the last.
const NEXT: &str = "next/";
/// Once the next revision is whole, this lists the entries to move out of that folder.
const WHOLE: &str = "next/whole";
/// This is there from a model's first entry until a load of it has ended. A store removes only folders, so it has one.
pub(super) const UNFINISHED: &str = "unfinished/mark";

/// A store's error is a message.
type Stored = Result<(), String>;

/// A hash of all that an entry was made from. An entry with another stamp counts as absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(u64);

impl Stamp {
    pub fn with(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(XxHash64::oneshot(self.0, bytes.as_ref()))
    }

    pub fn with_numbers(self, numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut hasher = XxHash64::with_seed(self.0);
        numbers.into_iter().for_each(|number| hasher.write(&number.to_le_bytes()));
        Self(hasher.finish())
    }

    pub fn value(self) -> u64 {
        self.0
    }

    /// What ends an entry. Seeding the checksum with the stamp lets one comparison find both
    /// damage and a change of source.
    fn seal(self, payload: &[u8]) -> [u8; 8] {
        self.with(payload).0.to_le_bytes()
    }

    /// An entry without its seal, if that is right.
    fn unseal(self, mut value: Vec<u8>) -> Option<Vec<u8>> {
        let seal = value.split_off(value.len().checked_sub(8)?);
        (seal == self.seal(&value)).then_some(value)
    }
}

fn hex(text: &str) -> String {
    format!("{:016x}", Stamp::default().with(text).0)
}

pub(super) fn folder(model: &str) -> String {
    format!("{ROOT}{}/", hex(model))
}

/// The entries of a model that has been loaded.
pub(crate) struct Shelf {
    store: Option<Rc<dyn Store>>,
    folder: String,
}

impl Shelf {
    pub async fn get(&self, entry: &str, stamp: Stamp) -> Option<Vec<u8>> {
        stamp.unseal(self.store.as_ref()?.get(&format!("{}{}", self.folder, hex(entry))).await?)
    }

    /// Has an entry count as absent. If the store fails at that too, the reader finds the fault again.
    pub async fn revoke(&self, entry: &str, stamp: Stamp) {
        if let (Some(store), Some(_)) = (&self.store, self.get(entry, stamp).await) {
            _ = store.put(&format!("{}{}", self.folder, hex(entry)), &[]).await;
        }
    }
}

/// One model's entries.
pub(super) struct Cache {
    store: Option<Rc<dyn Store>>,
    model: String,
    folder: String,
    /// Whether the folder has had its name during this attempt.
    named: Mutex<bool>,
    writable: Cell<bool>,
    /// The keys that the last whole revision may need, which are not written over. Like all keys here, they lack the folder.
    protected: HashSet<String>,
    /// The keys that have a value in [`NEXT`].
    staged: RefCell<HashSet<String>>,
    /// The keys that this attempt has written, or has read from [`NEXT`].
    used: RefCell<BTreeSet<String>>,
}

impl Cache {
    pub async fn open(store: Option<Rc<dyn Store>>, model: &str) -> Self {
        let (protected, staged, used) = Default::default();
        let (named, writable) = (Mutex::new(false), Cell::new(true));
        let cache =
            Self { store, model: model.to_owned(), folder: folder(model), named, writable, protected, staged, used };
        // If these fail, the entries concerned count as absent.
        _ = cache.adopt_older_name().await;
        _ = cache.move_whole_revision().await;
        if let Some(store) = &cache.store {
            *cache.named.lock().await = store.get(&cache.path(NAME)).await.is_some();
        }
        cache
    }

    /// Earlier versions had a URL's query and password in its name.
    async fn adopt_older_name(&self) -> Stored {
        let Some(store) = self.store.as_deref().filter(|_| Address::parse(&self.model).is_some()) else {
            return Ok(());
        };
        if store.get(&self.path(NAME)).await.is_some() {
            return Ok(());
        }
        let older = folders(store).await?.into_iter().filter(|older| older.model == self.model);
        let Some(older) = older.max_by_key(|older| older.bytes) else { return Ok(()) };
        for (path, _) in store.list(&older.folder).await? {
            if let Some((key, value)) =
                path.strip_prefix(&older.folder).filter(|&key| key != NAME).zip(store.get(&path).await)
            {
                store.put(&self.path(key), &value).await?;
            }
        }
        store.put(&self.path(NAME), self.model.as_bytes()).await?;
        store.remove(&older.folder).await
    }

    /// Ends a commit, which may have been cut short in an earlier load.
    async fn move_whole_revision(&self) -> Stored {
        let Some(store) = &self.store else { return Ok(()) };
        let Some(keys) = store.get(&self.path(WHOLE)).await else { return Ok(()) };
        for key in String::from_utf8_lossy(&keys).lines().filter(|key| key.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            if let Some(value) = store.get(&self.next_path(key)).await {
                store.put(&self.path(key), &value).await?;
            }
        }
        store.remove(&self.path(NEXT)).await
    }

    fn path(&self, key: &str) -> String {
        format!("{}{key}", self.folder)
    }

    fn next_path(&self, key: &str) -> String {
        format!("{}{NEXT}{key}", self.folder)
    }

    pub fn has_store(&self) -> bool {
        self.store.is_some()
    }

    pub fn is_keeping(&self) -> bool {
        self.has_store() && self.writable.get()
    }

    pub fn shelf(&self) -> Shelf {
        Shelf { store: self.store.clone(), folder: self.folder.clone() }
    }

    /// From now on, what is here stays as it is until [`Cache::commit`].
    pub async fn protect(&mut self) {
        let Some(store) = &self.store else { return };
        for (path, _) in store.list(&self.folder).await.unwrap_or_default() {
            let key = path.strip_prefix(&self.folder).unwrap_or_default();
            match key.strip_prefix(NEXT) {
                Some(key) => self.staged.get_mut().insert(key.to_owned()),
                None => self.protected.insert(key.to_owned()),
            };
        }
    }

    /// Hides the next revision, and stores nothing more.
    pub fn keep_to_last_revision(&mut self) {
        self.staged.get_mut().clear();
        self.writable.set(false);
    }

    /// Says of an entry whether the store has a value for it, whatever its stamp. None is read.
    pub async fn entries(&self) -> impl Fn(&str) -> bool + use<> {
        let mut keys = HashSet::new();
        if let Some(store) = &self.store {
            let listed = store.list(&self.folder).await.unwrap_or_default();
            // An entry that has been revoked is empty.
            let paths = listed.iter().filter(|(_, bytes)| *bytes > 0).map(|(path, _)| path);
            keys.extend(paths.filter_map(|path| path.rsplit('/').next()).map(str::to_owned));
        }
        move |entry| keys.contains(&hex(entry))
    }

    pub async fn get(&self, entry: &str, stamp: Stamp) -> Option<Vec<u8>> {
        let key = hex(entry);
        let is_staged = self.staged.borrow().contains(&key);
        if is_staged && let Some(payload) = self.read(&self.next_path(&key), stamp).await {
            self.used.borrow_mut().insert(key);
            return Some(payload);
        }
        self.read(&self.path(&key), stamp).await
    }

    async fn read(&self, path: &str, stamp: Stamp) -> Option<Vec<u8>> {
        stamp.unseal(self.store.as_ref()?.get(path).await?)
    }

    /// Stores an entry. The first failure is returned, and after it nothing more is stored.
    pub async fn put(&self, entry: &str, stamp: Stamp, parts: &[&[u8]]) -> Stored {
        let key = hex(entry);
        let is_for_next = self.protected.contains(&key) || self.staged.borrow().contains(&key);
        self.write(key, is_for_next, stamp, parts).await
    }

    async fn write(&self, key: String, is_for_next: bool, stamp: Stamp, parts: &[&[u8]]) -> Stored {
        let Some(store) = self.store.as_ref().filter(|_| self.writable.get()) else { return Ok(()) };
        let path = if is_for_next { self.next_path(&key) } else { self.path(&key) };
        self.staged.borrow_mut().extend(is_for_next.then(|| key.clone()));
        self.used.borrow_mut().insert(key);
        let write = async {
            self.name_folder(&**store).await?;
            let mut value = [parts, &[&[0; 8]]].concat().concat();
            if let Some((payload, seal)) = value.split_last_chunk_mut() {
                *seal = stamp.seal(payload);
            }
            store.put(&path, &value).await?;
            if store.get(&self.path(NAME)).await.is_none() {
                store.remove(&self.folder).await?;
                return Err("it was removed from the cache while it was loading".to_owned());
            }
            Ok(())
        };
        write.await.or_else(|error| if self.writable.replace(false) { Err(error) } else { Ok(()) })
    }

    async fn name_folder(&self, store: &dyn Store) -> Stored {
        let mut named = self.named.lock().await;
        if !*named && store.get(&self.path(NAME)).await.is_none() {
            store.put(&self.path(UNFINISHED), &[]).await?;
            store.put(&self.path(NAME), self.model.as_bytes()).await?;
        }
        *named = true;
        Ok(())
    }

    /// Whether the model has entries, but no load of it has ended.
    pub async fn is_unfinished(&self) -> bool {
        let Some(store) = &self.store else { return false };
        store.get(&self.path(UNFINISHED)).await.is_some()
    }

    /// Adds these entries, and puts all that this attempt has used in the place of the last revision's.
    pub async fn commit(&self, entries: Vec<Entry>) -> Stored {
        for Entry { name, stamp, bytes } in entries {
            self.write(hex(&name), !self.protected.is_empty(), stamp, &[&bytes]).await?;
        }
        let staged = self.staged.take();
        let Some(store) = self.store.as_ref().filter(|_| self.writable.get()) else { return Ok(()) };
        if self.is_unfinished().await {
            store.remove(&self.path(UNFINISHED.trim_end_matches("mark"))).await?;
        }
        if staged.is_empty() {
            return Ok(());
        }
        let keys: Vec<String> = self.used.take().into_iter().filter(|key| staged.contains(key)).collect();
        store.put(&self.path(WHOLE), keys.join("\n").as_bytes()).await?;
        // The revision is safe now. If moving it fails, as when another process does the same, the next load goes on.
        _ = self.move_whole_revision().await;
        Ok(())
    }

    /// Drops what this attempt has stored.
    pub async fn discard(&self) {
        let Some(store) = &self.store else { return };
        self.writable.set(false);
        // A store that cannot remove could not have stored either.
        if self.protected.is_empty() {
            _ = store.remove(&self.folder).await;
            return;
        }
        _ = store.remove(&self.path(NEXT)).await;
        for key in self.used.take().iter().filter(|key| !self.protected.contains(*key)) {
            _ = store.put(&self.path(key), &[]).await;
        }
    }
}
