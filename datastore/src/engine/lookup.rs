//! `Lookup`.

use std::collections::BTreeMap;

use prost::Message;
use tabella_proto::datastore::{Entity, EntityResult, LookupRequest, LookupResponse};
use tabella_proto::{KeyRange, Result};

use super::masks::Mask;
use super::{Call, REPLY_BYTES};
use crate::validate::require;
use crate::{order, rows};

const MAX_KEYS: usize = 1_000;

impl Call {
    pub(crate) async fn lookup(self, request: LookupRequest) -> Result<LookupResponse> {
        require(request.keys.len() <= MAX_KEYS, || {
            format!("A lookup is limited to {MAX_KEYS} keys")
        })?;
        let mask = request.property_mask.map(Mask::parse).transpose()?;
        let mut wanted = BTreeMap::new();
        for mut key in request.keys {
            self.scope.own_key(&mut key, false)?;
            wanted.insert(rows::entity_of(&key), key);
        }
        let mut reading = self.begin_read(request.read_options, self.claims(wanted.keys())).await?;
        let (mut rest, version) =
            (Vec::from_iter(wanted.keys().map(|row| KeyRange::single(row))), reading.snapshot.at);
        let mut reply =
            LookupResponse { read_time: Some(order::timestamp(version)), ..Default::default() };
        let mut bytes = 0;
        while !rest.is_empty() && bytes < REPLY_BYTES {
            for row in reading.snapshot.next_page(&mut rest, u32::MAX).await? {
                if row.value.is_empty() {
                } else if bytes >= REPLY_BYTES {
                    reply.deferred.extend(wanted.remove(&row.key));
                } else {
                    let mut found = rows::decode_entity(&row)?;
                    mask.iter()
                        .zip(&mut found.entity)
                        .for_each(|(mask, entity)| mask.keep_in(entity));
                    bytes += found.encoded_len();
                    reply.found.push(found);
                    wanted.remove(&row.key);
                }
            }
        }
        reply.deferred.extend(
            rest.first()
                .map(|unread| wanted.split_off(&unread.start).into_values())
                .into_iter()
                .flatten(),
        );
        let missing = |key| EntityResult {
            entity: Some(Entity { key: Some(key), ..Default::default() }),
            version,
            ..Default::default()
        };
        reply.missing = wanted.into_values().map(missing).collect();
        reply.transaction = reading.finish(Vec::new).await?;
        Ok(reply)
    }
}
