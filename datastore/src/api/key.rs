//! The names of entities.

use std::fmt;
use std::hash::{Hash, Hasher};

use tabella_proto::datastore as wire;
use tabella_proto::datastore::key::{PathElement, path_element::IdType};

use crate::rows::namespace_of;

/// What tells an entity from the others of its kind under its parent.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Id {
    /// A number other than 0.
    Number(i64),
    /// A name.
    Name(String),
}

impl From<i64> for Id {
    fn from(number: i64) -> Self {
        Self::Number(number)
    }
}

impl From<String> for Id {
    fn from(name: String) -> Self {
        Self::Name(name)
    }
}

impl From<&str> for Id {
    fn from(name: &str) -> Self {
        Self::Name(name.into())
    }
}

/// Names an entity by its namespace, its ancestors, its kind and its id. It prints as in GQL.
///
/// ```
/// use tabella_datastore::Key;
///
/// let task = Key::new("List", "home").child("Task", 7);
/// assert_eq!(task.to_string(), "KEY('List', 'home', 'Task', 7)");
/// assert_eq!(task.parent(), Some(Key::new("List", "home")));
/// ```
#[derive(Clone)]
pub struct Key(pub(crate) wire::Key);

impl Key {
    /// A key with no parent, in the default namespace.
    pub fn new(kind: &str, id: impl Into<Id>) -> Self {
        Self(wire::Key::default()).child(kind, id)
    }

    /// A key that gets its id from the server when its entity is stored.
    pub fn incomplete(kind: &str) -> Self {
        Self(wire::Key::default()).incomplete_child(kind)
    }

    /// A key under this one.
    pub fn child(&self, kind: &str, id: impl Into<Id>) -> Self {
        self.with_element(
            kind,
            Some(match id.into() {
                Id::Number(number) => IdType::Id(number),
                Id::Name(name) => IdType::Name(name),
            }),
        )
    }

    /// A key under this one that gets its id from the server.
    pub fn incomplete_child(&self, kind: &str) -> Self {
        self.with_element(kind, None)
    }

    /// The same path in another namespace.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.0.partition_id.get_or_insert_default().namespace_id = namespace.into();
        self
    }

    /// The namespace, which is empty for the default one.
    pub fn namespace(&self) -> &str {
        namespace_of(&self.0)
    }

    /// The entity's kind.
    pub fn kind(&self) -> &str {
        self.0.path.last().map_or("", |element| &element.kind)
    }

    /// The entity's id, unless the key is incomplete.
    pub fn id(&self) -> Option<Id> {
        Some(match self.0.path.last()?.id_type.clone()? {
            IdType::Id(number) => Id::Number(number),
            IdType::Name(name) => Id::Name(name),
        })
    }

    /// The key above this one.
    pub fn parent(&self) -> Option<Self> {
        let mut parent = self.0.clone();
        parent.path.pop();
        (!parent.path.is_empty()).then_some(Self(parent))
    }

    fn with_element(&self, kind: &str, id_type: Option<IdType>) -> Self {
        let mut child = self.clone();
        child.0.path.push(PathElement { kind: kind.into(), id_type });
        child
    }
}

/// The project and the database do not count, since a key that a program makes has neither.
impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        (self.namespace(), &self.0.path) == (other.namespace(), &other.0.path)
    }
}

impl Eq for Key {}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        crate::rows::entity_of(&self.0).hash(state);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |text: &str| format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"));
        let mut parts = Vec::from_iter(
            (!self.namespace().is_empty())
                .then(|| format!("NAMESPACE({})", quote(self.namespace()))),
        );
        for PathElement { kind, id_type } in &self.0.path {
            parts.push(quote(kind));
            parts.extend(id_type.iter().map(|id| match id {
                IdType::Id(number) => number.to_string(),
                IdType::Name(name) => quote(name),
            }));
        }
        write!(f, "KEY({})", parts.join(", "))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
