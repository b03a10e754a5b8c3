//! The EC2 instances that have certain tags, or are in this one's autoscaling group.

use std::time::SystemTime;

use anyhow::{Context, bail};
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use leveret_config::discovery::{Aws, WebService};
use leveret_engine::peer::Address;
use roxmltree::{Document, Node};

use crate::instance::{Instance, variable};
use crate::{Backend, Seeker, web};

const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded; charset=utf-8");
/// AWS puts it on every instance of a group.
const GROUP_TAG: &str = "aws:autoscaling:groupName";
const INSTANCES_PER_PAGE: &str = "100";

struct Api {
    name: &'static str,
    version: &'static str,
    endpoint_variable: &'static str,
}

const EC2: Api = Api { name: "ec2", version: "2016-11-15", endpoint_variable: "AWS_ENDPOINT_URL_EC2" };
const AUTOSCALING: Api =
    Api { name: "autoscaling", version: "2011-01-01", endpoint_variable: "AWS_ENDPOINT_URL_AUTO_SCALING" };

struct Caller<'a> {
    agent: &'a ureq::Agent,
    region: String,
    credentials: Credentials,
}

fn children<'a>(node: Node<'a, 'a>, name: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.children().filter(move |child| child.tag_name().name() == name)
}

fn first_text(document: &Document<'_>, name: &str) -> Option<String> {
    document.descendants().find(|node| node.tag_name().name() == name)?.text().map(str::to_owned)
}

/// A number picks an item of a set, from 1.
fn text_at<'a>(node: Node<'a, 'a>, path: &'a [String]) -> Option<&'a str> {
    let step = |node, step: &'a String| match step.parse::<usize>() {
        Ok(place) => children(node, "item").nth(place.checked_sub(1)?),
        Err(_) => children(node, step).next(),
    };
    path.iter().try_fold(node, step)?.text().map(str::trim).filter(|text| !text.is_empty())
}

impl Caller<'_> {
    fn call(&self, api: &Api, action: &str, parameters: &[(String, String)]) -> anyhow::Result<String> {
        let domain = if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let url = variable(&[api.endpoint_variable, "AWS_ENDPOINT_URL"]);
        let url = url.unwrap_or_else(|| format!("https://{}.{}.{domain}/", api.name, self.region));
        let mut form = form_urlencoded::Serializer::new(String::new());
        let body = form.extend_pairs([("Action", action), ("Version", api.version)]).extend_pairs(parameters).finish();

        let identity = self.credentials.clone().into();
        let terms = SigningParams::builder().identity(&identity).region(&self.region).name(api.name);
        let terms = terms.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
        let signable = SignableRequest::new("POST", &url, [FORM].into_iter(), SignableBody::Bytes(body.as_bytes()))?;
        let (signed, _) = sign(signable, &terms.into())?.into_parts();
        let request =
            signed.headers().chain([FORM]).fold(self.agent.post(&url), |it, (name, value)| it.header(name, value));
        match web::status_and_text(request.send(&body)).with_context(|| action.to_owned())? {
            (200, reply) => Ok(reply),
            // The code alone: the message for a wrong signature quotes the request, with the session's token.
            (status, reply) => {
                let code = Document::parse(&reply).ok().and_then(|error| first_text(&error, "Code"));
                bail!("{action}: status {status}, {}", code.as_deref().unwrap_or("with no error code"))
            }
        }
    }

    fn group_of(&self, instance: String) -> anyhow::Result<String> {
        let reply =
            self.call(&AUTOSCALING, "DescribeAutoScalingInstances", &[("InstanceIds.member.1".to_owned(), instance)])?;
        first_text(&Document::parse(&reply)?, "AutoScalingGroupName")
            .context("this instance is in no autoscaling group")
    }
}

pub struct Ec2 {
    config: Aws,
    seeker: Seeker,
    agent: ureq::Agent,
}

impl Ec2 {
    pub fn new(config: Aws, seeker: Seeker) -> anyhow::Result<Self> {
        let service =
            WebService { authority_file: variable(&["AWS_CA_BUNDLE"]).map(Into::into), ..WebService::default() };
        Ok(Self { config, seeker, agent: web::agent(&service)? })
    }

    fn filters(&self, group: Option<String>) -> Vec<(String, String)> {
        let tags = self.config.tags.iter().cloned().chain(group.map(|group| (GROUP_TAG.to_owned(), group)));
        let tags = tags.map(|(name, value)| (format!("tag:{name}"), vec![value]));
        let mut parameters = vec![("MaxResults".to_owned(), INSTANCES_PER_PAGE.to_owned())];
        for (number, (name, values)) in
            (1..).zip(tags.chain([("instance-state-name".to_owned(), self.config.states.clone())]))
        {
            parameters.push((format!("Filter.{number}.Name"), name));
            parameters
                .extend((1..).zip(values).map(|(place, value)| (format!("Filter.{number}.Value.{place}"), value)));
        }
        parameters
    }
}

impl Backend for Ec2 {
    fn describe(&self) -> String {
        match self.config.uses_autoscaling_group {
            true => "this instance's autoscaling group".to_owned(),
            false => "the set of EC2 instances with the configured tags".to_owned(),
        }
    }

    fn look_up(&self) -> anyhow::Result<Vec<Address>> {
        let (own, config, mut found) = (Instance(&self.agent), &self.config, Vec::new());
        let caller = Caller { agent: &self.agent, region: own.region(config)?, credentials: own.credentials(config)? };
        let filters = self.filters(config.uses_autoscaling_group.then(|| caller.group_of(own.id()?)).transpose()?);
        web::read_pages(|page| {
            let page = page.map(|token| ("NextToken".to_owned(), token));
            let reply = caller.call(&EC2, "DescribeInstances", &Vec::from_iter(filters.iter().cloned().chain(page)))?;
            let reply = Document::parse(&reply).context("the reply is not XML")?;
            let sets = reply.descendants().filter(|node| node.tag_name().name() == "instancesSet");
            for instance in sets.flat_map(|set| children(set, "item")) {
                let host = config.host_paths.iter().find_map(|path| text_at(instance, path));
                found.push(self.seeker.peer_at(host.context("an instance has no host name or address yet")?));
            }
            Ok(first_text(&reply, "nextToken"))
        })?;
        Ok(found)
    }
}
