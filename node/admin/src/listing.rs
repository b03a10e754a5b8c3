//! Filtering, sorting, paging and choosing columns.

use std::cmp::Ordering;

use axum::http::StatusCode;
use leveret_broker::Pattern;
use serde_json::{Value as Json, json};

use crate::call::Call;
use crate::fields::Fields;
use crate::reply::{self, Answer, Failure};

const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 500;
const MAX_COLUMNS: usize = 256;
const ITEMS_PER_TURN: usize = 256;
const MATCHES_PER_TURN: usize = 8;

fn first_part(path: &str) -> &str {
    path.split('.').next().unwrap_or_default()
}

/// Numbers come before text, and what is missing before both.
fn compare(one: &Json, other: &Json) -> Ordering {
    let key = |json: &'_ Json| (json.is_string(), json.as_f64().or(json.as_bool().map(f64::from)));
    key(one).partial_cmp(&key(other)).unwrap_or(Ordering::Equal).then_with(|| one.as_str().cmp(&other.as_str()))
}

/// Keeps what `paths` lead to, in an object or in each element of a list.
fn prune(json: &mut Json, paths: &[&str]) {
    match json {
        Json::Array(elements) => elements.iter_mut().for_each(|element| prune(element, paths)),
        Json::Object(map) => map.retain(|key, value| {
            let deeper: Vec<&str> = paths.iter().filter_map(|path| path.strip_prefix(key)?.strip_prefix('.')).collect();
            let is_whole = paths.contains(&key.as_str());
            if !is_whole && !deeper.is_empty() {
                prune(value, &deeper);
            }
            is_whole || !deeper.is_empty()
        }),
        _ => {}
    }
}

enum NameFilter {
    Matches(Pattern),
    /// In lower case.
    Contains(String),
}

pub struct Listing<'a> {
    columns: Vec<&'a str>,
    first_parts: Vec<&'a str>,
    pub sort: Option<&'a str>,
    is_reversed: bool,
    /// Its number, from 1, and its size.
    page: Option<(usize, usize)>,
    name: Option<NameFilter>,
    total_count: usize,
    filtered_count: usize,
}

impl<'a> Listing<'a> {
    pub fn new(call: &'a Call) -> Result<Self, Failure> {
        let invalid = || {
            let reason = format!("`page` counts from 1, and `page_size` is from 1 to {MAX_PAGE_SIZE}");
            Failure::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason)
        };
        let within = |key, most| {
            let number = |text: &str| text.parse().ok().filter(|number| (1..=most).contains(number));
            call.asked(key).map(|text| number(text).ok_or_else(invalid)).transpose()
        };
        let size = within("page_size", MAX_PAGE_SIZE)?.unwrap_or(DEFAULT_PAGE_SIZE);
        let name = match call.asked("name").filter(|name| !name.is_empty()) {
            Some(text) if call.is_set("use_regex") => {
                Some(NameFilter::Matches(Pattern::new(&format!("(?i){text}")).map_err(Failure::bad)?))
            }
            text => text.map(|text| NameFilter::Contains(text.to_lowercase())),
        };
        let columns: Vec<&str> = call.asked("columns").into_iter().flat_map(|it| it.split_terminator(',')).collect();
        if columns.len() > MAX_COLUMNS {
            return Err(Failure::bad(format!("`columns` may name {MAX_COLUMNS} at most")));
        }
        Ok(Self {
            first_parts: columns.iter().copied().map(first_part).collect(),
            columns,
            sort: call.asked("sort").filter(|path| !path.is_empty()),
            is_reversed: call.is_set("sort_reverse"),
            page: within("page", usize::MAX)?.map(|page| (page, size)),
            name,
            total_count: 0,
            filtered_count: 0,
        })
    }

    fn field(path: &str, show: impl FnOnce(&mut Fields<'_>)) -> Json {
        let wanted = [first_part(path)];
        let mut fields = Fields::only(&wanted);
        show(&mut fields);
        let mut json = Json::from(fields.map);
        path.split('.').try_fold(&mut json, |json, key| json.get_mut(key)).map(Json::take).unwrap_or_default()
    }

    /// The items of the page. They come in their default order.
    pub async fn select<T>(&mut self, items: Vec<T>, show: impl Fn(&T, &mut Fields<'_>)) -> Result<Vec<T>, Failure> {
        self.total_count = items.len();
        let (mut kept, items_per_turn) = (
            Vec::new(),
            if matches!(self.name, Some(NameFilter::Matches(_))) { MATCHES_PER_TURN } else { ITEMS_PER_TURN },
        );
        for (at, item) in items.into_iter().enumerate() {
            let field = |path| Self::field(path, |fields| show(&item, fields));
            let is_kept = self.name.as_ref().is_none_or(|filter| {
                field("name").as_str().is_some_and(|name| match filter {
                    NameFilter::Matches(pattern) => pattern.matches(name),
                    NameFilter::Contains(part) => name.to_lowercase().contains(part),
                })
            });
            if is_kept {
                kept.push((self.sort.map(field).unwrap_or_default(), item));
            }
            if (at + 1) % items_per_turn == 0 {
                tokio::task::yield_now().await;
            }
        }
        kept.sort_by(|one, other| compare(&one.0, &other.0));
        if self.is_reversed {
            kept.reverse();
        }
        self.filtered_count = kept.len();
        let (page, size) = self.page.unwrap_or((1, usize::MAX));
        let skipped = (page - 1).saturating_mul(size);
        if page > 1 && skipped >= kept.len() {
            let reason = format!("page {page} of size {size} is past the last of {} items", kept.len());
            return Err(Failure::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
        }
        Ok(kept.into_iter().skip(skipped).take(size).map(|(_, item)| item).collect())
    }

    fn columns_of(&self, show: impl FnOnce(&mut Fields<'_>)) -> Json {
        let mut fields = Fields::only(&self.first_parts);
        show(&mut fields);
        let mut json = fields.map.into();
        if !self.columns.is_empty() {
            prune(&mut json, &self.columns);
        }
        json
    }

    pub async fn answer<T>(&self, items: Vec<T>, show: impl Fn(&T, &mut Fields<'_>)) -> Answer {
        let mut out = Vec::new();
        if let Some((page, size)) = self.page {
            let (total, filtered) = (self.total_count, self.filtered_count);
            let counts = json!({
                "page": page, "page_size": size, "page_count": filtered.div_ceil(size),
                "item_count": items.len(), "filtered_count": filtered, "total_count": total,
            });
            out.extend(counts.to_string().trim_end_matches('}').bytes().chain(*br#","items":"#));
        }
        out.push(b'[');
        for (at, item) in items.into_iter().enumerate() {
            out.extend((at > 0).then_some(b','));
            // Writing to memory cannot fail.
            let _ = serde_json::to_writer(&mut out, &self.columns_of(|fields| show(&item, fields)));
            if at % ITEMS_PER_TURN == ITEMS_PER_TURN - 1 {
                tokio::task::yield_now().await;
            }
        }
        out.extend(if self.page.is_some() { "]}" } else { "]" }.bytes());
        Ok(reply::encoded(StatusCode::OK, out))
    }
}

impl Call {
    pub async fn list<T>(&self, items: Vec<T>, show: impl Fn(&T, &mut Fields<'_>)) -> Answer {
        let mut listing = Listing::new(self)?;
        let items = listing.select(items, &show).await?;
        listing.answer(items, &show).await
    }

    /// For small things that are quick to make whole.
    pub async fn list_json(&self, items: Vec<Json>) -> Answer {
        self.list(items, |item, fields| fields.map = item.as_object().cloned().unwrap_or_default()).await
    }

    pub fn show(&self, show: impl FnOnce(&mut Fields<'_>)) -> Answer {
        reply::ok(&Listing::new(self)?.columns_of(show))
    }

    /// Not found if there is none.
    pub fn show_json(&self, item: Option<Json>) -> Answer {
        let Some(Json::Object(map)) = item else { return Err(Failure::missing()) };
        self.show(|fields| fields.map = map)
    }
}
