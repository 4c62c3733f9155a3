//! Resource names, and what may appear in them.

use crate::{Error, ErrorKind, Result, limits};

/// The longest project or instance id. Google's are shorter, but tests make up their own.
const ID_CHARS: usize = 200;
const DEFAULT_DATABASE: &str = "(default)";

/// Checks a name of the form `projects/P/instances/I`.
pub fn check_instance(name: &str) -> Result<()> {
    let ids = name.strip_prefix("projects/").and_then(|rest| rest.split_once("/instances/"));
    if ids.is_some_and(|(project, instance)| is_id(project) && is_id(instance)) {
        return Ok(());
    }
    Err(Error::invalid(format!("{} is not of the form projects/P/instances/I", quoted(name))))
}

/// Checks a table's full name, and splits it into its instance's name and its own id.
pub fn split_table(name: &str) -> Result<(&str, &str)> {
    let (instance, id) = name.rsplit_once("/tables/").ok_or_else(|| {
        Error::invalid(format!(
            "{} is not of the form projects/P/instances/I/tables/T",
            quoted(name)
        ))
    })?;
    check_instance(instance)?;
    if !is_plain(id, limits::TABLE_ID_CHARS) || id.starts_with(['-', '.']) {
        return Err(Error::invalid(format!(
            "The table id {} must match [_a-zA-Z0-9][-_.a-zA-Z0-9]* and have at most {} characters",
            quoted(id),
            limits::TABLE_ID_CHARS
        )));
    }
    Ok((instance, id))
}

/// The name of the table that holds a Datastore database. The default database's id is empty.
pub fn database_table(project: &str, database: &str) -> Result<String> {
    if !is_id(project) {
        return Err(Error::invalid(format!("The project id {} is not valid", quoted(project))));
    } else if !database.is_empty() && !is_plain(database, ID_CHARS) {
        let (id, rule) =
            (quoted(database), "[-_.a-zA-Z0-9]+, or be empty for the default database");
        return Err(Error::invalid(format!("The database id {id} must match {rule}")));
    }
    Ok(format!(
        "projects/{project}/databases/{}",
        if database.is_empty() { DEFAULT_DATABASE } else { database }
    ))
}

/// Checks the name of a database's table, and splits it into the ids of project and database.
pub fn split_database(name: &str) -> Result<(&str, &str)> {
    let ids = name.strip_prefix("projects/").and_then(|rest| rest.split_once("/databases/"));
    let (project, database) =
        ids.ok_or_else(|| Error::invalid(format!("{} names no database", quoted(name))))?;
    let database = if database == DEFAULT_DATABASE { "" } else { database };
    database_table(project, database).map(|_| (project, database))
}

/// Checks the name of a new column family.
pub fn check_family(name: &str) -> Result<()> {
    if is_plain(name, limits::FAMILY_NAME_CHARS) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "The family name {} must match [-_.a-zA-Z0-9]+ and have at most {} characters",
        quoted(name),
        limits::FAMILY_NAME_CHARS
    )))
}

/// The error for a table that does not exist.
pub fn table_not_found(name: &str) -> Error {
    ErrorKind::NotFound.because(format!("Table not found: {name}"))
}

/// A user's text for a message: quoted, escaped, and short enough for a gRPC trailer.
pub fn quoted(text: &str) -> String {
    let shown: String = text.chars().take(100).collect();
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

fn is_plain(name: &str, most_chars: usize) -> bool {
    (1..=most_chars).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

fn is_id(id: &str) -> bool {
    (1..=ID_CHARS).contains(&id.len())
        && id.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'/')
}
